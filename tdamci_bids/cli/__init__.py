"""Arguments in, Settings out; and exit codes. Numerical libraries load only when work starts."""
