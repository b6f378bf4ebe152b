"""One file for each format of arrays, with its reader beside its writer."""
