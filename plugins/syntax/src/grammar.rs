//! The payloads that dialects are made of. Each public function is a [`Body`](crate::Body), or
//! the end of one.

mod named;
mod object;
mod pairs;
mod python;
mod tag;
mod xml;

pub use named::{json_arguments, named_json};
pub use object::{marked_json, unmarked_json};
pub use pairs::key_value_tags;
pub use python::{marked_python, python_arguments, unmarked_python};
pub use xml::{function_tags, named_tags};
