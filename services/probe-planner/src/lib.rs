//! Compiles container specs into probe plans and finds probes that cannot work.
