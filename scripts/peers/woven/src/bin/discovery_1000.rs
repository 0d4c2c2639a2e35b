//! Times the discovery of 1000 types.

include!(concat!(env!("OUT_DIR"), "/types_1000.rs"));
