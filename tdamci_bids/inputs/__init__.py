"""Input formats: detection and scan discovery."""
