mod placing;
mod properties;
mod world;
