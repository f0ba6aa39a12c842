//! What every engine must do. The module that includes this one chooses the engine, as `Engine`.

mod appends;
mod commit;
mod compaction;
mod cost;
mod fit;
mod fit_edges;
mod fork;
mod messages;
mod model;
mod owners;
mod passes;
mod recall;
mod search;
mod session;
mod shapes;
mod stubs;
mod values;

type Scratch = crate::support::ScratchOn<super::Engine>;
