"""The grids' forms in words. They stand apart from the parsers so that --help need not import NumPy."""

DIMS_FORMS = "16,64,784 or 1%,10% or full or log:COUNT or log:MIN:MAX:COUNT"
EPS_FORMS = "0.3 or 8/255 or a comma list or log:MIN:MAX:COUNT"
