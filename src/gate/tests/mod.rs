mod booked;
mod crews;
mod placing;
mod properties;
mod queueing;
pub mod world;
