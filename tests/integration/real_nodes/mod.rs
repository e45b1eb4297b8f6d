//! The chart and the image on real kubelets. These run only under `tests/nodes/run`.

mod cluster;
mod manual;
mod policy;
mod spark;
mod uninstall;
mod upgrade;
