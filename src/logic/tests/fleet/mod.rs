//! What the fleet's modules promise, case by case. The simulation looks for the cases that nobody has thought of.

mod bench;
mod ceilings;
mod desk;
mod encodings;
mod joining;
mod leasing;
mod memory;
mod numbers;
mod outages;
mod pacing;
mod reach;
mod records;
mod recoveries;
mod registrar;
mod reserve_rows;
mod reserves;
mod roster;
mod rows;
mod seats;
mod tags;
mod top_ups;
