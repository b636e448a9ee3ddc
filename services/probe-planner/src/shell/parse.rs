//! Turns a script into steps.

use brush_parser::{
    ParseError, ParserOptions, Token, TokenizerError,
    ast::{
        AndOrList, Command, CommandPrefixOrSuffixItem as Item, CompoundCommand, CompoundList,
        IoFileRedirectKind, IoFileRedirectTarget, IoRedirect, Pipeline, SeparatorOperator,
        SimpleCommand,
    },
};

use super::{Step, argv};

/// The parser recurses, and its time doubles with each `(` or `case` inside another. A script past
/// one of these limits is not read. Probes' scripts have a few hundred bytes.
const SCRIPT_BYTES: usize = 16 << 10;
const BRACKETS: usize = 128;
const COMPOUNDS: usize = 32;
const PARENTHESES_AND_CASES: usize = 6;
/// Scripts within scripts, through `$( )` or `sh -c`.
const DEPTH: usize = 2;

/// The tokens of `script`, `None` if it is not to be read, or what is wrong with it.
pub(super) fn tokens(script: &str) -> Result<Option<Vec<Token>>, String> {
    // The tokenizer differs from shells on here-documents, and can loop on an unfinished one.
    let has_here_document =
        script.split("<<<").any(|piece| piece.contains("<<")) || script.contains("<<<<");
    // It takes the `)` of a `case` within `$( )` for the end of that, and misreads `for ((;;))`.
    let has_inner_case = script.split_once("$(").is_some_and(|(_, rest)| rest.contains("case "));
    let has_endless_for = script.contains("((") && script.contains(";;");
    if has_endless_for
        || has_inner_case
        || script.len() > SCRIPT_BYTES
        || script.matches(['(', '{', '[']).count() > BRACKETS
        || has_here_document
    {
        return Ok(None);
    }
    let tokens = match brush_parser::uncached_tokenize_str(
        script,
        &ParserOptions::default().tokenizer_options(),
    ) {
        Ok(tokens) => tokens,
        // An apostrophe in a comment within `$( )` misleads it too.
        Err(_) if script.contains("$(") && script.contains('#') => {
            return Ok(None);
        }
        Err(
            TokenizerError::UnterminatedSingleQuote(_)
            | TokenizerError::UnterminatedDoubleQuote(_)
            | TokenizerError::UnterminatedBackquote(_),
        ) => {
            return Err("a quote is not closed".to_owned());
        }
        Err(
            TokenizerError::UnterminatedVariable
            | TokenizerError::UnterminatedCommandSubstitution
            | TokenizerError::UnterminatedExpansion,
        ) => {
            return Err("a bracket is not closed".to_owned());
        }
        Err(_) => return Ok(None),
    };
    let count =
        |words: &[&str]| tokens.iter().filter(|token| words.contains(&token.to_str())).count();
    // It panics on a file descriptor that does not fit in 32 bits.
    let has_huge_descriptor = tokens.windows(2).any(|pair| {
        let number = pair[0].to_str();
        pair[1].to_str().starts_with(['<', '>'])
            && number.bytes().all(|byte| byte.is_ascii_digit())
            && number.parse::<i32>().is_err()
    });
    let is_readable = count(&["(", "case"]) <= PARENTHESES_AND_CASES
        && count(&["{", "if", "for", "while", "until", "function", "coproc", "!"]) <= COMPOUNDS
        && count(&["select"]) == 0
        && !has_huge_descriptor;
    Ok(is_readable.then_some(tokens))
}

/// The steps of `script`, or its syntax error in words that repeat none of its text.
pub(super) fn script(script: &str, depth: usize) -> Result<Step, String> {
    let Some(tokens) = (if depth > DEPTH { None } else { tokens(script)? }) else {
        return Ok(Step::UNKNOWN);
    };
    match brush_parser::parse_tokens(&tokens, &ParserOptions::default()) {
        Ok(program) => Ok(Reader { depth }.lists(&program.complete_commands)),
        Err(ParseError::ParsingNear(place)) => {
            Err(format!("it goes wrong near line {}, column {}", place.line, place.column))
        }
        Err(_) => {
            Err("it ends too soon, as when a fi, a done or a command after && is missing"
                .to_owned())
        }
    }
}

#[derive(Clone, Copy)]
struct Reader {
    depth: usize,
}

fn unless_alone(mut steps: Vec<Step>, join: fn(Vec<Step>) -> Step) -> Step {
    if steps.len() == 1 { steps.remove(0) } else { join(steps) }
}

impl Reader {
    fn lists<'l>(self, lists: impl IntoIterator<Item = &'l CompoundList>) -> Step {
        let items = lists.into_iter().flat_map(|list| &list.0).map(|item| match item.1 {
            SeparatorOperator::Async => Step::Background(Box::new(self.chain(&item.0))),
            SeparatorOperator::Sequence => self.chain(&item.0),
        });
        unless_alone(items.collect(), Step::Sequence)
    }

    fn chain(self, chain: &AndOrList) -> Step {
        unless_alone(chain.iter().map(|(_, pipeline)| self.pipe(pipeline)).collect(), Step::Chain)
    }

    fn pipe(self, pipeline: &Pipeline) -> Step {
        let commands = pipeline.seq.iter().map(|command| match command {
            Command::Simple(simple) => self.simple(simple),
            Command::Compound(compound, None) => self.compound(compound),
            // What is done with the output of these is not followed.
            Command::Compound(compound, Some(_)) => {
                Step::Captured(Box::new(self.compound(compound)))
            }
            Command::Function(function) => {
                Step::Captured(Box::new(self.compound(&function.body.0)))
            }
            Command::ExtendedTest(test, _) => {
                self.captured(&test.to_string()).unwrap_or(Step::UNKNOWN)
            }
        });
        unless_alone(commands.collect(), Step::Pipe)
    }

    fn compound(self, compound: &CompoundCommand) -> Step {
        // The body of a loop may run or not.
        let repeated = |body: &CompoundList| Step::Either(vec![self.lists([body])]);
        match compound {
            CompoundCommand::BraceGroup(group) => self.lists([&group.list]),
            CompoundCommand::Subshell(subshell) => {
                Step::Subshell(Box::new(self.lists([&subshell.list])))
            }
            CompoundCommand::ForClause(clause) => repeated(&clause.body.list),
            CompoundCommand::ArithmeticForClause(clause) => repeated(&clause.body.list),
            CompoundCommand::WhileClause(clause) | CompoundCommand::UntilClause(clause) => {
                // Its condition decides only when the loop ends.
                Step::Sequence(vec![
                    Step::Captured(Box::new(self.lists([&clause.0]))),
                    repeated(&clause.1.list),
                ])
            }
            CompoundCommand::CaseClause(clause) => {
                let value = self.captured(&clause.value.value).unwrap_or(Step::UNKNOWN);
                let cases = clause.cases.iter().map(|case| self.lists(&case.cmd));
                Step::Sequence(vec![value, Step::Either(cases.collect())])
            }
            CompoundCommand::IfClause(clause) => {
                let others = clause.elses.iter().flatten();
                let others =
                    others.map(|other| self.lists(other.condition.iter().chain([&other.body])));
                let branches = [self.lists([&clause.then])].into_iter().chain(others);
                Step::Sequence(vec![
                    self.lists([&clause.condition]),
                    Step::Either(branches.collect()),
                ])
            }
            CompoundCommand::Arithmetic(_) | CompoundCommand::Coprocess(_) => Step::UNKNOWN,
        }
    }

    fn simple(self, command: &SimpleCommand) -> Step {
        let (mut steps, mut saves_output) = (Vec::new(), false);
        let mut written: Vec<&str> = command.word_or_name.iter().map(|word| &*word.value).collect();
        for item in command.prefix.iter().flat_map(|prefix| &prefix.0) {
            if let Item::AssignmentWord(_, word) = item {
                steps.extend(self.captured(&word.value));
            }
        }
        for item in command.suffix.iter().flat_map(|suffix| &suffix.0) {
            match item {
                Item::Word(word) | Item::AssignmentWord(_, word) => written.push(&word.value),
                Item::IoRedirect(
                    IoRedirect::File(
                        None | Some(1),
                        IoFileRedirectKind::Write | IoFileRedirectKind::Append,
                        IoFileRedirectTarget::Filename(file),
                    )
                    | IoRedirect::OutputAndError(file, _),
                ) => saves_output |= !file.value.starts_with("/dev/"),
                _ => {}
            }
        }
        steps.extend(written.iter().filter_map(|word| self.captured(word)));
        let unquoted = |word: &&str| {
            shlex::split(word).map_or_else(|| (*word).to_owned(), |pieces| pieces.join(" "))
        };
        let words: Vec<String> = written.iter().map(unquoted).collect();
        steps.push(argv::step(&words, saves_output, self.depth));
        unless_alone(steps, Step::Sequence)
    }

    /// The command substitution in `word`, if it has exactly one.
    fn captured(self, word: &str) -> Option<Step> {
        let between =
            |open: &str, close: char| Some(word.split_once(open)?.1.rsplit_once(close)?.0);
        let inner = between("$(", ')').or(between("`", '`')).filter(|_| !word.starts_with('\''))?;
        Some(Step::Captured(Box::new(script(inner, self.depth + 1).ok()?)))
    }
}
