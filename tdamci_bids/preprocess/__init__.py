"""The built-in engine, denoising and region extraction: images in, series out."""
