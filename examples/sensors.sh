#!/usr/bin/env bash
# "An attacker can reach our vibration sensors, channels 12 to 17 of 24. How much must they shift the readings?"
set -euo pipefail
python "$(dirname "$0")/make_sensor_data.py" # Stands for your own data: it saves sensors.npz and sensors.csv.

advdim train -d sensors.npz --bounds sensors.csv --arch mlp -o sensor-model.h5
advdim sample-subspaces --like sensor-model.h5 --family mask --channels 12:18 -o vibration.h5

# sensors.csv gives each channel's noise level as its scale, so a budget of 1 is a shift the size of the noise.
advdim attack -m sensor-model.h5 -d sensors.npz --bounds sensors.csv -s vibration.h5 --norm inf \
  | advdim aggregate --eps 0.25,0.5,1,2 -o vibration-curves.h5
advdim inspect vibration-curves.h5 --format csv
