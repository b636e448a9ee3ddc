//! Runs the `console` blocks of a page of the manual, and holds their output to what is shown.
//!
//! Words with a digit, units of time and bars vary from run to run, so they are not compared. A
//! line `...` stands for any lines, and ` ...` for the rest of its line.
//! `READYLINE_WRITE_SAMPLES=1` writes the real output into the page.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use tempfile::TempDir;
use tokio::{process::Command, time::timeout};

use crate::process::{binary, repository};

const WRITE: &str = "READYLINE_WRITE_SAMPLES";
/// These only read, so they are repeated until the cluster has caught up with the page.
const REPEATED: [&str; 6] = [" why ", " status", " starts", " history", " check", " revisions"];
const CATCHING_UP: Duration = Duration::from_secs(120);
const COMMAND_TIMEOUT: Duration = Duration::from_secs(600);

/// A user's terminal: a folder outside the checkout with a copy of `examples/`, and `readyline`
/// and `kubectl-readyline` on `PATH`.
#[derive(Debug)]
pub struct Terminal {
    folder: TempDir,
    kubeconfig: PathBuf,
}

impl Terminal {
    /// Its `KUBECONFIG` is this file.
    pub fn new(kubeconfig: &Path) -> Self {
        let folder = tempfile::tempdir().unwrap();
        for name in ["bin", "examples"] {
            fs::create_dir(folder.path().join(name)).unwrap();
        }
        for name in ["readyline", "kubectl-readyline"] {
            symlink(binary("readyline"), folder.path().join("bin").join(name)).unwrap();
        }
        for file in fs::read_dir(repository().join("examples")).unwrap().map(Result::unwrap) {
            if file.path().is_file() {
                fs::copy(file.path(), folder.path().join("examples").join(file.file_name()))
                    .unwrap();
            }
        }
        Self { folder, kubeconfig: kubeconfig.to_owned() }
    }

    /// Runs the blocks under each `##` heading of `page` that is `wanted`.
    pub async fn follow(&self, page: &str, wanted: impl Fn(&str) -> bool) {
        let file = repository().join(page);
        let text = fs::read_to_string(&file).unwrap();
        let (mut lines, mut written) = (text.lines().peekable(), Vec::<String>::new());
        let (mut heading, mut is_console, mut commands) = ("", false, 0);
        while let Some(line) = lines.next() {
            written.push(line.to_owned());
            heading = line.strip_prefix("## ").unwrap_or(heading);
            is_console = if line.starts_with("```") { line == "```console" } else { is_console };
            let Some(script) = line.strip_prefix("$ ").filter(|_| is_console && wanted(heading))
            else {
                continue;
            };
            let mut script = script.to_owned();
            while script.ends_with('\\') || (line.ends_with("<<EOF") && !script.ends_with("\nEOF"))
            {
                let next = lines.next().expect("the command ends");
                script = format!("{script}\n{next}");
                written.push(next.to_owned());
            }
            let is_output = |line: &&str| !line.starts_with("$ ") && !line.starts_with("```");
            let shown: Vec<&str> = std::iter::from_fn(|| lines.next_if(is_output)).collect();
            written.extend(self.run_until_it_prints(&script, &shown).await);
            commands += 1;
        }
        assert!(commands > 0, "no command of {page} was run");
        if env::var_os(WRITE).is_some() {
            fs::write(file, written.join("\n") + "\n").unwrap();
        }
    }

    /// Returns `shown` with this run's figures.
    async fn run_until_it_prints(&self, script: &str, shown: &[&str]) -> Vec<String> {
        let is_repeated = script.contains("readyline ")
            && !script.contains('|')
            && REPEATED.iter().any(|verb| script.contains(verb));
        let is_writing = env::var_os(WRITE).is_some();
        // An empty sample is one that is yet to be written.
        let patience = if is_writing && shown.is_empty() { CATCHING_UP / 30 } else { CATCHING_UP };
        let deadline = Instant::now() + patience;
        loop {
            let (is_success, output) = self.run(script).await;
            let printed: Vec<&str> = output.lines().collect();
            match matched(shown, &printed).filter(|_| is_success) {
                Some(lines) => return lines,
                None if is_repeated && Instant::now() < deadline => {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                None if is_writing => return printed.into_iter().map(str::to_owned).collect(),
                None => panic!(
                    "$ {script}\n{output}\nThe manual shows success, and:\n{}",
                    shown.join("\n")
                ),
            }
        }
    }

    async fn run(&self, script: &str) -> (bool, String) {
        let path =
            format!("{}:{}", self.folder.path().join("bin").display(), env::var("PATH").unwrap());
        let mut bash = Command::new("bash");
        bash.args(["-c", &format!("exec 2>&1\n{script}")]).current_dir(&self.folder);
        bash.env("PATH", path).env("KUBECONFIG", &self.kubeconfig).env("HOME", self.folder.path());
        let output =
            timeout(COMMAND_TIMEOUT, bash.stdin(Stdio::null()).kill_on_drop(true).output());
        let output = output.await.unwrap_or_else(|_| panic!("{script} hung")).unwrap();
        // `timeout` ends the commands that run for ever.
        let is_success = output.status.success()
            || (script.starts_with("timeout ") && output.status.code() == Some(124));
        (is_success, String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// `shown`, with each line replaced by the one that it matches in `printed`.
fn matched(shown: &[&str], printed: &[&str]) -> Option<Vec<String>> {
    let Some((&first, rest)) = shown.split_first() else {
        return printed.is_empty().then(Vec::new);
    };
    let (line, later) = if first == "..." {
        (
            first.to_owned(),
            (0..=printed.len()).find_map(|skipped| matched(rest, &printed[skipped..]))?,
        )
    } else {
        let (&line, printed) = printed.split_first()?;
        let line = match first.strip_suffix(" ...") {
            Some(start) if shape(line).starts_with(&shape(start)) => {
                format!("{} ...", first_words(line, start.split_whitespace().count()))
            }
            Some(_) => return None,
            None => (shape(line) == shape(first)).then(|| line.to_owned())?,
        };
        (line, matched(rest, printed)?)
    };
    Some([vec![line], later].concat())
}

fn first_words(line: &str, count: usize) -> &str {
    let ends = line.match_indices(' ').map(|(at, _)| at);
    let mut ends = ends.filter(|&at| !line[..at].ends_with(' ') && at > 0);
    ends.nth(count - 1).map_or(line, |end| &line[..end])
}

fn shape(line: &str) -> Vec<&str> {
    let is_unit =
        |word: &&str| ["ms", "s", "min"].contains(&word.trim_end_matches([',', '.', ')']));
    // On a busy machine, any rollout may be slower.
    let line = line.split_once("  slower by ").map_or(line, |(start, _)| start);
    let words =
        line.split_whitespace().filter(|word| !is_unit(word) && !word.starts_with(['█', '▏']));
    words.map(|word| if word.contains(|c: char| c.is_ascii_digit()) { "#" } else { word }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_may_differ_and_words_may_not() {
        let shown = ["web-1a  40 ms  ██", "...", "done: it ..."];
        let printed = ["web-2b 1.2 s ▏", "a", "b", "done: it is"];
        assert_eq!(matched(&shown, &printed).unwrap(), [printed[0], shown[1], shown[2]]);
        for other in [&["web 1.2 s", "done: it is"][..], &["web-2b 1 s", "failed: it is"], &[]] {
            assert_eq!(matched(&shown, other), None);
        }
        assert_eq!(matched(&[], &["unexpected"]), None);
    }
}
