//! Lost nodes, in a simulated cluster whose oracle checks every step of every test.

mod cluster;
mod histories;
mod oracle;
mod run;
mod scenarios;
