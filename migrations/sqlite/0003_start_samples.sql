-- The phases of the latest starts of one revision and Pod template. A new image makes no new
-- revision, so `startups` alone would lose the earlier template's starts in one large rollout.
CREATE TABLE start_samples (
    name        TEXT    NOT NULL PRIMARY KEY,
    revision    TEXT    NOT NULL REFERENCES revisions (name) ON DELETE CASCADE,
    latest_time INTEGER NOT NULL, -- of its latest start
    body        BLOB    NOT NULL  -- revision-state's own message StartSamples
) STRICT;

CREATE INDEX start_samples_by_revision ON start_samples (revision, latest_time);
