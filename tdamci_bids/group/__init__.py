"""The group level: cohort, tests, models and result tables."""
