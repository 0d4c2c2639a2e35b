//! Times the discovery of 250 types.

include!(concat!(env!("OUT_DIR"), "/types_250.rs"));
