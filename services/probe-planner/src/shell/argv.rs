//! A command as a list of items, and the ways in which that list is written wrongly.

use brush_parser::Token;

use super::{Call, Step, parse, program, seconds};

const SHELLS: [&str; 6] = ["sh", "bash", "ash", "dash", "zsh", "ksh"];
/// These have syntax that the parser lacks.
const OTHER_SYNTAX: [&str; 2] = ["zsh", "ksh"];
const OPERATORS: [&str; 10] =
    ["|", "||", "&&", ";", ">", ">>", "2>&1", "&>", ">/dev/null", "2>/dev/null"];
/// Programs that pass their arguments to a shell.
const HAVE_A_SHELL: [&str; 8] =
    ["ssh", "su", "runuser", "cmd", "cmd.exe", "powershell", "powershell.exe", "pwsh"];
/// Operators that are ordinary arguments of these programs.
const TAKEN: [(&str, &str); 6] =
    [("find", ";"), ("test", ">"), ("[", ">"), ("expr", ">"), ("expr", "|"), ("tr", "|")];
/// Programs that run the rest of their arguments as they are.
#[rustfmt::skip]
const WRAPPERS: [&str; 10] = ["timeout", "env", "nohup", "busybox", "gosu", "su-exec", "tini", "dumb-init", "chroot", "nice"];
/// Words that only a shell can run.
#[rustfmt::skip]
const BUILTINS: [&str; 20] = [
    "exit", "exec", "cd", "source", ".", "export", "[[", "!", ":", "command", "kill", "eval", "set",
    "type", "ulimit", "umask", "wait", "trap", "time", "hash",
];
/// `timeout` in `timeout` in `env`, and so on.
const MOST_WRAPPERS: usize = 8;

/// The command of an exec probe or hook.
#[derive(Debug)]
pub(crate) struct Command {
    /// What its author meant it to do, so that one mistake does not hide the next.
    pub(crate) step: Step,
    pub(crate) flaw: Option<Flaw>,
    /// The items that it should have, if there is one right answer.
    pub(crate) repaired: Option<Vec<String>>,
}

#[derive(Debug)]
pub(crate) enum Flaw {
    /// A whole command line stands where the name of a file should.
    OneItem,
    /// No shell runs it, so this operator is an argument.
    NoShell(&'static str),
    /// Items follow the script of `sh -c`, and it never reads them.
    Split,
    Syntax(String),
}

impl Command {
    pub(crate) fn read(items: &[&str]) -> Self {
        let written: Vec<String> = items.iter().map(|&item| item.to_owned()).collect();
        let mut command = Self::once(&written);
        // A repair counts only if what it leads to needs no other.
        if let Some(repaired) = command.repaired.as_deref().map(Self::once) {
            command.repaired.take_if(|_| repaired.flaw.is_some());
            command.step = repaired.step;
        }
        command
    }

    fn once(items: &[String]) -> Self {
        let flawed = |flaw, step, repaired| Self { step, flaw: Some(flaw), repaired };
        let as_script = |text: &str| parse::script(text, 0).unwrap_or(Step::UNKNOWN);
        let [first, rest @ ..] = items else {
            return Self { step: Step::UNKNOWN, flaw: None, repaired: None };
        };
        if is_command_line(first) {
            let repaired = plain_words(first).map(|words| [&words, rest].concat());
            return flawed(Flaw::OneItem, as_script(&items.join(" ")), repaired);
        }
        let is_wrapped = WRAPPERS.contains(&program(first));
        let shell = items
            .iter()
            .take(if is_wrapped { items.len() } else { 1 })
            .position(|item| is_shell(item));
        let (is_script, operands) =
            shell.map_or((false, rest), |shell| shell_operands(&items[shell + 1..]));
        if let Some(operator) = stray_operator(program(first), operands).filter(|_| !is_script) {
            return flawed(Flaw::NoShell(operator), as_script(&items.join(" ")), None);
        }
        let Some(shell) = shell else {
            return Self { step: step(items, false, 0), flaw: None, repaired: None };
        };
        let (before, step) = (&items[..items.len() - operands.len()], || step(items, false, 0));
        match operands {
            // As in `[sh, "-c test -f /up"]`, or where `-c` is forgotten.
            [only] if !is_script && shell == 0 && is_command_line(only) => {
                flawed(Flaw::OneItem, as_script(only.trim_start_matches("-c")), None)
            }
            [script, extra @ ..] if is_script && is_split(script, extra) => {
                let whole = joined(operands);
                let is_one_command = !script.contains(char::is_whitespace);
                let repaired = whole
                    .clone()
                    .filter(|_| is_one_command)
                    .map(|whole| [before, &[whole]].concat());
                flawed(Flaw::Split, whole.map_or_else(step, |whole| as_script(&whole)), repaired)
            }
            [script, ..] if is_script && !OTHER_SYNTAX.contains(&program(&items[shell])) => {
                match parse::script(script, 0) {
                    Ok(step) if shell == 0 => Self { step, flaw: None, repaired: None },
                    read => {
                        Self { step: step(), flaw: read.err().map(Flaw::Syntax), repaired: None }
                    }
                }
            }
            _ => Self { step: step(), flaw: None, repaired: None },
        }
    }
}

fn stray_operator(name: &str, arguments: &[String]) -> Option<&'static str> {
    let starts_a_pipe = |item: &str| {
        item.strip_prefix('|')
            .is_some_and(|rest| rest.trim_start().starts_with(char::is_alphabetic))
    };
    let is_written = |operator: &str| {
        arguments.iter().any(|item| item == operator || operator == "|" && starts_a_pipe(item))
    };
    let mut operators = OPERATORS.into_iter().filter(|_| !HAVE_A_SHELL.contains(&name));
    operators.find(|operator| is_written(operator) && !TAKEN.contains(&(name, operator)))
}

fn is_shell(word: &str) -> bool {
    SHELLS.contains(&program(word)) && !word.contains(char::is_whitespace)
}

pub(crate) fn uses_shell(command: &[&str]) -> bool {
    command.iter().any(|item| item.split_whitespace().next().is_some_and(is_shell))
}

/// Whether `item` is several words, and not a path with a space in it.
fn is_command_line(item: &str) -> bool {
    let mut words = item.split_whitespace();
    let (Some(first), Some(second)) = (words.next(), words.next()) else { return false };
    let is_windows = first.contains('\\') || first.get(1..3) == Some(":/");
    let goes_on_as_path = first.starts_with(['/', '.'])
        && !first.contains("bin/")
        && second.starts_with(char::is_alphanumeric)
        && second.contains('/')
        && !second.contains([':', '=']);
    !is_windows && !goes_on_as_path
}

/// The words of `line`, if it needs no shell.
fn plain_words(line: &str) -> Option<Vec<String>> {
    let is_plain = |token: &Token| match token {
        Token::Word(word, _) => {
            word.starts_with('\'')
                || word == "["
                || !word.contains(['$', '`', '*', '~', '[', '{'])
                    && (!word.contains('?') || word.contains("://"))
        }
        Token::Operator(..) => false,
    };
    let words = shlex::split(line).filter(|_| {
        parse::tokens(line.trim())
            .is_ok_and(|tokens| tokens.is_some_and(|all| all.iter().all(is_plain)))
    })?;
    let first = words.first()?;
    // As in `/opt/My App`.
    let may_be_one_path = first.contains('/')
        && !first.contains("bin/")
        && !program(first).contains('.')
        && words[1..].iter().all(|word| word.starts_with(char::is_alphanumeric));
    (!first.contains('=') && !BUILTINS.contains(&first.as_str()) && !may_be_one_path)
        .then_some(words)
}

/// Whether a shell's arguments have `-c`, and those that follow its options.
fn shell_operands(mut arguments: &[String]) -> (bool, &[String]) {
    let mut is_script = false;
    while let [option, rest @ ..] = arguments {
        if !option.starts_with(['-', '+']) || option.contains(char::is_whitespace) {
            break;
        }
        let letters = if option.starts_with("--") { "" } else { option.as_str() };
        is_script |= letters.contains('c');
        arguments =
            if letters.ends_with(['o', 'O']) { rest.get(1..).unwrap_or_default() } else { rest };
    }
    (is_script, arguments)
}

fn is_split(script: &str, extra: &[String]) -> bool {
    let reads_arguments = script.split('$').skip(1).any(|rest| {
        rest.trim_start_matches('{').starts_with(|c: char| c.is_ascii_digit() || "@*#".contains(c))
    });
    // One word after a whole script is its name, `$0`.
    let is_name = |name: &str| {
        matches!(name, "--" | "-" | "_" | "")
            || is_shell(name)
            || script.contains(char::is_whitespace)
                && name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'-')
                && !name.starts_with('-')
    };
    !reads_arguments && !extra.is_empty() && !matches!(extra, [name] if is_name(name))
}

/// The script that `words` were split from.
fn joined(words: &[String]) -> Option<String> {
    let is_bare = |word: &str| {
        OPERATORS.contains(&word)
            || !word.is_empty()
                && !word.contains(|c: char| c.is_whitespace() || "&;|<>'\"#\\".contains(c))
                && (word.contains('$') || !word.contains(['(', ')']))
    };
    let quoted = words.iter().map(|word| match is_bare(word) {
        true => Some(word.clone()),
        // Quotes would stop a variable, and may be there already.
        false => shlex::try_quote(word)
            .ok()
            .filter(|_| !word.contains(['$', '\'', '"']))
            .map(String::from),
    });
    Some(quoted.collect::<Option<Vec<String>>>()?.join(" "))
}

/// What running `words` does, seen through the programs that only run another.
pub(super) fn step(words: &[String], saves_output: bool, depth: usize) -> Step {
    unwrapped(words, saves_output, depth, MOST_WRAPPERS)
}

fn unwrapped(words: &[String], saves_output: bool, depth: usize, wrappers: usize) -> Step {
    let call = || Step::Call(Call { words: words.to_vec(), saves_output });
    let ([first, rest @ ..], 1..) = (words, wrappers) else { return call() };
    let inner = |words: &[String]| unwrapped(words, saves_output, depth, wrappers - 1);
    match program(first) {
        // `exec {name}<file` only opens a file.
        "exec" if rest.first().is_some_and(|word| !word.starts_with('{')) => {
            Step::Exec(Box::new(inner(rest)))
        }
        "env" | "nohup" | "busybox" | "tini" | "dumb-init" | "nice" => {
            let settings =
                rest.iter().take_while(|word| word.starts_with('-') || word.contains('='));
            inner(&rest[settings.count()..])
        }
        "gosu" | "su-exec" | "chroot" if rest.len() > 1 => inner(&rest[1..]),
        "timeout" => match after_timeout_options(rest) {
            // A limit of 0 is none.
            [time, bounded @ ..] if seconds(time) == Some(0.0) => inner(bounded),
            [time, bounded @ ..] => {
                Step::Bounded(seconds(time).unwrap_or_default(), Box::new(inner(bounded)))
            }
            [] => call(),
        },
        _ if is_shell(first) => match shell_operands(rest) {
            (true, [script, ..]) => {
                Step::Subshell(Box::new(parse::script(script, depth + 1).unwrap_or(Step::UNKNOWN)))
            }
            _ => call(),
        },
        _ => call(),
    }
}

fn after_timeout_options(mut words: &[String]) -> &[String] {
    while let [option, rest @ ..] = words {
        words = match option.as_str() {
            "-s" | "-k" | "--signal" | "--kill-after" => rest.get(1..).unwrap_or_default(),
            other if other.starts_with('-') => rest,
            _ => break,
        };
    }
    words
}
