mod dispatcher;
mod fake_api;
mod layout;
mod objects;
mod worker;
mod writer;
