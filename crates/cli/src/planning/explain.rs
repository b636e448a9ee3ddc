//! The diagnostic codes, for the terminal and for the manual.

use std::io::{self, Write};

use readyline_probe_planner::{Code, Level};

use crate::output::style::BOLD;

const WIDTH: usize = 100;

/// Each level, what to call it, and its heading in the manual.
const LEVELS: [(Level, &str, &str); 5] = [
    (Level::Unreadable, "error", "Unreadable input (exit status 2)"),
    (Level::Refusal, "error", "Errors: not deployable"),
    (Level::Error, "error", "Errors: deployable, and certain to fail"),
    (Level::Warning, "warning", "Warnings"),
    (Level::Note, "note", "Notes"),
];

fn codes_at(level: Level) -> impl Iterator<Item = Code> {
    Code::ALL.iter().copied().filter(move |code| code.level() == level)
}

fn wrapped(text: &str) -> String {
    textwrap::fill(
        text,
        textwrap::Options::new(WIDTH).word_splitter(textwrap::WordSplitter::NoHyphenation),
    )
}

pub(super) fn write_one(out: &mut dyn Write, code: Code) -> io::Result<()> {
    let name = code.name();
    let severity = LEVELS
        .iter()
        .find(|(level, ..)| *level == code.level())
        .map_or("", |(_, severity, _)| severity);
    let control = match code.level() {
        _ if code.is_optional() => format!("Turn it on with --enable {name}."),
        _ if !code.can_be_silenced() => "It cannot be silenced.".to_owned(),
        Level::Unreadable => format!("Silence it with --ignore {name}."),
        _ => format!(
            "Silence it with --ignore {name},\nor with the annotation readyline.dev/ignore: {name}"
        ),
    };
    writeln!(
        out,
        "{BOLD}{severity}[{name}]: {}{BOLD:#}\n\n{}\n\n{control}",
        code.summary(),
        wrapped(code.explanation())
    )
}

pub(super) fn write_list(out: &mut dyn Write) -> io::Result<()> {
    let width = Code::ALL.iter().map(|code| code.name().len()).max().unwrap_or_default();
    for (level, _, heading) in LEVELS {
        writeln!(out, "{BOLD}{heading}{BOLD:#}")?;
        codes_at(level)
            .try_for_each(|code| writeln!(out, "  {:width$}  {}", code.name(), code.summary()))?;
    }
    Ok(())
}

pub(super) fn write_manual(out: &mut dyn Write) -> io::Result<()> {
    writeln!(
        out,
        "<!-- Generated: readyline explain --markdown > docs/diagnostics.md -->\n\n# Diagnostics\n"
    )?;
    writeln!(
        out,
        "`readyline explain CODE` prints the same text. [Planning](planning.md#silencing) says how to\nsilence a code."
    )?;
    for (level, _, heading) in LEVELS {
        writeln!(out, "\n## {heading}")?;
        for code in codes_at(level) {
            let text = wrapped(&format!("{} {}", code.summary(), code.explanation()));
            writeln!(out, "\n### {}\n\n{text}", code.name())?;
        }
    }
    Ok(())
}
