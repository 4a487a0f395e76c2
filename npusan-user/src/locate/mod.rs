//! From an ELF file to probe sites.
