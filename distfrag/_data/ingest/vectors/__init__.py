"""Reading embeddings from .npy, Parquet, HDF5 and Zarr files into a store."""
