//! Finds a field in a source file by indentation alone, since a Helm template is not YAML.

/// The keys and list items of a file, as a tree. The first entry stands for the whole file.
pub(super) struct Outline(Vec<Entry>);

#[derive(Default)]
struct Entry {
    /// `-` for a list's item, and `---` for a document.
    key: String,
    value: String,
    line: i32,
    column: i32,
    children: Vec<usize>,
}

impl Outline {
    pub(super) fn of(text: &str) -> Self {
        let mut outline = Self(vec![Entry::default()]);
        // The entries that later lines may be inside, each with twice its indentation. An item has
        // one more, since it may stand level with its key.
        let mut open: Vec<(usize, usize)> = Vec::new();
        let mut document = outline.add(0, "---", "", (1, 1));
        for (number, line) in (1..).zip(text.lines()) {
            if line.starts_with("---") {
                open.clear();
                document = outline.add(0, "---", "", (number, 1));
            }
            let mut rest = line.trim_start();
            while !rest.starts_with(['#', '{']) {
                let indent = line.len() - rest.len();
                let (key, value, depth) = match (rest.strip_prefix("- "), rest.split_once(':')) {
                    (Some(item), _) => ("-", item.trim_start(), 2 * indent + 1),
                    (_, Some((key, value))) if !key.contains(' ') => {
                        (key.trim_matches('"'), value, 2 * indent)
                    }
                    _ => break,
                };
                open.truncate(open.partition_point(|(outer, _)| *outer < depth));
                let parent = open.last().map_or(document, |(_, entry)| *entry);
                let own_value = if key == "-" { "" } else { value };
                open.push((
                    depth,
                    outline.add(parent, key, own_value, (number, indent as i32 + 1)),
                ));
                if key != "-" {
                    break;
                }
                rest = value;
            }
        }
        outline
    }

    fn add(&mut self, parent: usize, key: &str, value: &str, (line, column): (i32, i32)) -> usize {
        let value = value
            .split(" #")
            .next()
            .unwrap_or_default()
            .trim_matches([' ', '"', '\'', ','])
            .to_owned();
        let index = self.0.len();
        self.0.push(Entry { key: key.to_owned(), value, line, column, children: Vec::new() });
        self.0[parent].children.push(index);
        index
    }

    fn children<'o>(&'o self, entry: &'o Entry, key: &'o str) -> impl Iterator<Item = &'o Entry> {
        entry.children.iter().map(|&child| &self.0[child]).filter(move |child| child.key == key)
    }

    fn value<'o>(&'o self, entry: &'o Entry, keys: &[&'o str]) -> &'o str {
        let found = keys.iter().try_fold(entry, |entry, key| self.children(entry, key).next());
        found.map_or("", |entry| &entry.value)
    }

    /// The line and column of `path`, or of the nearest field above it that is written out.
    pub(super) fn locate(&self, kind: &str, name: &str, container: &str, path: &str) -> (i32, i32) {
        // A renderer may add a prefix or a suffix to the name, or make all of it.
        let likeness = |document: &&Entry| {
            let (own_kind, own_name) =
                (self.value(document, &["kind"]), self.value(document, &["metadata", "name"]));
            (
                own_kind == kind,
                own_kind.contains("{{"),
                name.contains(own_name).then_some(own_name.len()),
                -document.line,
            )
        };
        let Some(mut entry) = self.children(&self.0[0], "---").max_by_key(likeness) else {
            return (1, 1);
        };
        for step in path.split(['.', '[', ']']).filter(|step| !step.is_empty()) {
            let next = match step.parse::<usize>() {
                Ok(index) if entry.key.ends_with("ontainers") => {
                    let items = || self.children(entry, "-");
                    let name = |item| self.value(item, &["name"]);
                    let templated = || items().filter(|item| name(item).contains("{{"));
                    (items().find(|item| name(item) == container))
                        .or(templated().next().filter(|_| templated().count() == 1))
                        .or(items().nth(index).filter(|item| name(item).contains("{{")))
                }
                Ok(index) => self.children(entry, "-").nth(index),
                // A template may write a key once for each branch of a condition.
                Err(_) => self
                    .children(entry, step)
                    .max_by_key(|child| (child.children.len(), -child.line)),
            };
            let Some(next) = next else { break };
            entry = next;
        }
        (entry.line, entry.column)
    }
}
