//! What the command of an exec probe or hook does. Scripts are read with brush's parser.

mod argv;
mod curl;
mod parse;
mod time;

pub(crate) use argv::{Command, Flaw, uses_shell};
pub(crate) use time::seconds;

/// A script, reduced to what the rules ask about. A loop's body counts once.
#[derive(Debug)]
pub(crate) enum Step {
    Call(Call),
    /// `a; b`
    Sequence(Vec<Self>),
    /// `a && b || c`
    Chain(Vec<Self>),
    /// `a | b`
    Pipe(Vec<Self>),
    /// The branches of an `if` or a `case`.
    Either(Vec<Self>),
    /// `a &`
    Background(Box<Self>),
    /// `$(a)`, or anything else whose status is not the script's
    Captured(Box<Self>),
    /// `(a)` or `sh -c a`
    Subshell(Box<Self>),
    /// `exec a`
    Exec(Box<Self>),
    /// `timeout SECONDS a`
    Bounded(f64, Box<Self>),
}

/// One program with its arguments, without their quotes.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) words: Vec<String>,
    /// Its standard output goes to a file.
    saves_output: bool,
}

impl Call {
    pub(crate) fn program(&self) -> &str {
        self.words.first().map_or("", |word| program(word))
    }
}

pub(crate) fn program(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

impl Step {
    /// Stands for a script that is not read.
    const UNKNOWN: Self = Self::Sequence(Vec::new());

    fn children(&self) -> &[Self] {
        match self {
            Self::Call(_) => &[],
            Self::Sequence(steps)
            | Self::Chain(steps)
            | Self::Pipe(steps)
            | Self::Either(steps) => steps,
            Self::Background(step)
            | Self::Captured(step)
            | Self::Subshell(step)
            | Self::Exec(step)
            | Self::Bounded(_, step) => std::slice::from_ref(step),
        }
    }

    fn calls(&self, program: &str) -> bool {
        matches!(self, Self::Call(call) if call.program() == program)
    }

    fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.children().iter().any(|step| step.any(test))
    }

    /// The call that is all there is to it.
    pub(crate) fn only_call(&self) -> Option<&Call> {
        match (self, self.children()) {
            (Self::Call(call), _) => Some(call),
            (Self::Background(_), _) => None,
            (_, [only]) => only.only_call(),
            _ => None,
        }
    }

    /// Whether a command follows an `exec`, which replaces the shell.
    pub(crate) fn has_command_after_exec(&self) -> bool {
        self.any(&|step| match step {
            Self::Sequence(steps) => {
                let mut after = steps.iter().skip_while(|step| !step.always_execs()).skip(1);
                after.any(|step| !step.calls("exit"))
            }
            Self::Chain(steps) => {
                steps[0].always_execs() && steps[1..].iter().any(|step| !step.calls("exit"))
            }
            _ => false,
        })
    }

    fn always_execs(&self) -> bool {
        match self {
            Self::Exec(_) => true,
            Self::Sequence(steps) => steps.iter().any(Self::always_execs),
            Self::Chain(steps) => steps[0].always_execs(),
            _ => false,
        }
    }
}
