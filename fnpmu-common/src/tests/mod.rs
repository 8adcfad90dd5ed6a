//! The accounting that the kernel runs, on a simulated machine, against a model that sees everything.

mod cases;
mod kernel;
mod machine;
mod model;
mod passes;
mod program;
mod properties;
mod script;
mod seeded;
mod slowest;
mod units;
