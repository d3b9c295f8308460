#!/usr/bin/env bash
# A supplier can falsify three columns by 5%. How many decisions flip?
set -euo pipefail

python "$(dirname "$0")/make_cancer_data.py"
advdim train -d train.csv --label-column diagnosis --arch mlp -o model.h5

# No column is negative, and a budget is a share of each value.
printf 'name,low,relative\n*,0,true\n' > bounds.csv
advdim sample-subspaces --like model.h5 --features 'worst radius,worst texture,worst area' -o supplier.h5

threat=(-m model.h5 -d test.csv --labels predicted --bounds bounds.csv)
advdim attack "${threat[@]}" -s supplier.h5 --norm inf --save-examples -o attack.h5
advdim certify "${threat[@]}" -s supplier.h5 --norm inf --eps 0.05 --method exact -o proof.h5

# success is the share that does flip, and no attacker can flip more than certified_max.
advdim aggregate attack.h5 proof.h5 -o answer.h5
advdim inspect answer.h5 --format csv

advdim verify attack.h5 "${threat[@]}"
advdim export attack.h5 -o changed.csv

# Which three columns would be the worst, and one page for all of it.
advdim find-subspaces "${threat[@]}" --dims 1,2,3 --norm inf --eps 0.05 -o worst.h5
advdim report attack.h5 proof.h5 worst.h5 -o report.html
