-- The phases of the latest starts of one revision and Pod template. A new image makes no new
-- revision, so `startups` alone would lose the earlier template's starts in one large rollout.
CREATE TABLE start_samples (
    name        TEXT COLLATE "C" PRIMARY KEY,
    revision    TEXT COLLATE "C" NOT NULL REFERENCES revisions (name) ON DELETE CASCADE,
    latest_time BIGINT           NOT NULL, -- of its latest start
    body        BYTEA            NOT NULL  -- revision-state's own message StartSamples
);

CREATE INDEX start_samples_by_revision ON start_samples (revision, latest_time);
