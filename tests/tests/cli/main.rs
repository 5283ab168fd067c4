//! The commands and the API, as a user meets them.

mod api;
mod chart;
mod commands;
mod data_folder;
mod files;
mod guides;
mod mistakes;
mod monitoring;
mod prometheus;
mod reference;
mod reload;
mod run;
mod split;
mod top;
mod up;
