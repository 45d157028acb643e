"""``--engine fsl``: FEAT's preprocessing as nipype's FSL interfaces, one node a step."""
