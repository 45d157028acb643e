"""Cohort assembly: subjects, scans, sampling parameters and covariates."""
