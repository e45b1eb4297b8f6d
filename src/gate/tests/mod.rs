mod booked;
mod crews;
mod placing;
mod properties;
mod queueing;
mod world;
