"""From a formula and blocks of columns to the model's columns, without ever forming the design matrix.

There are three bases, each a linear map of the one before:

- Raw columns are what rows are summed into: each feature (a product of centred numbers) within each cell
  of the factors that it is crossed with. Factors stay integer codes.
- Working columns apply the formula's coding to those. Models are solved here, where centring keeps
  timestamps and powers of years well conditioned.
- The user's columns undo the centring. Coefficients are reported here.

One large factor can be kept out of all three, as the "eliminated" factor, and handled level by level.
"""
