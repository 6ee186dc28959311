#!/bin/sh
# A batch job: fit, keep the model and its table, then score and predict new rows.
# Each step exits non-zero on bad data and leaves earlier outputs as they were.
set -eu
samples=$(dirname "$0")/../data_samples

streamfit fit "$samples/houses.csv" -y price -x distance -x area \
    --collinear error --memory 1GB --save houses.sfit -o coefficients.csv --json
streamfit score houses.sfit "$samples/new_houses.parquet" --json
streamfit predict houses.sfit "$samples/new_houses.parquet" --keep district -o predicted.parquet
