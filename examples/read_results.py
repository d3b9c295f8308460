"""read_results.py ATTACK CURVES: reads advdim's files with h5py, and by named axes with xarray."""

import sys

import h5py
import numpy as np
import xarray

with h5py.File(sys.argv[1]) as attack:
    correct = attack["prediction"][:] == attack["label"][:]
    for dim, distance in zip(attack["dim"], attack["distance"][:][correct].T, strict=True):
        print(f"d = {dim}: the median distance is {np.median(distance):.3g}")

with xarray.open_dataset(sys.argv[2], engine="h5netcdf") as curves:
    print(curves.success.sel(eps=2, method="nearest").to_pandas())
