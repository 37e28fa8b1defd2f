"""Reading and writing files of pairs. No other package imports h5py."""
