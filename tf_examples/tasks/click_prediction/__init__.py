"""Classification on a table with Wide & Deep, as for predicting clicks. It extends `table_classification`."""
