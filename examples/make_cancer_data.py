"""Writes the Breast Cancer Wisconsin (Diagnostic) data that scikit-learn ships as train.csv and test.csv.

The data is by W. Wolberg, O. Mangasarian, N. Street and W. Street,
from the UCI Machine Learning Repository (CC BY 4.0).
"""

from sklearn.datasets import load_breast_cancer

data = load_breast_cancer(as_frame=True)
table = data.data.assign(diagnosis=data.target_names[data.target]).sample(frac=1, random_state=0)
table[:369].to_csv("train.csv", index=False)
table[369:].to_csv("test.csv", index=False)
