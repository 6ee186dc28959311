"""Write the samples. They are simulated: price = 40 - 2·distance + 5·area + district + noise."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

HERE = Path(__file__).parent
PREMIUMS = {"centre": 30.0, "north": 0.0, "south": -15.0}


def houses(rows: int, seed: int) -> pa.Table:
    rng = np.random.default_rng(seed)
    distance, area = rng.uniform(1, 25, rows).round(1), rng.integers(35, 140, rows)
    district = rng.integers(len(PREMIUMS), size=rows)
    premium = np.array(list(PREMIUMS.values()))[district]
    price = 40 - 2 * distance + 5 * area + premium + rng.normal(0, 20, rows)
    return pa.table(
        {
            "district": np.array(list(PREMIUMS))[district],
            "distance": distance,
            "area": area,
            "price": price.round(1),
        }
    )


if __name__ == "__main__":
    bare = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    pyarrow.csv.write_csv(houses(500, seed=1), HERE / "houses.csv", bare)
    pq.write_table(houses(100, seed=2), HERE / "new_houses.parquet")
