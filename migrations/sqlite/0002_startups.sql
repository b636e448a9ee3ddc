-- How Pods started. Watches do not carry these, so they have no sequence.
CREATE TABLE startups (
    name       TEXT    NOT NULL PRIMARY KEY,
    revision   TEXT    NOT NULL REFERENCES revisions (name) ON DELETE CASCADE,
    start_time INTEGER NOT NULL,
    body       BLOB    NOT NULL -- readyline.v1.Startup
) STRICT;

CREATE INDEX startups_by_revision ON startups (revision, start_time);
