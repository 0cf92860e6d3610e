//! The plugin contract and its sandbox, and the tools for plugin authors.

mod authoring;
mod conditions;
mod confinement;
mod conformance;
mod contract;
mod conversation;
mod faults;
mod languages;
mod loading;
mod network;
mod plain;
mod preparers;
mod reload;
mod signing;
mod upkeep;
