-- Each object is stored whole, as the protobuf message that the API returns. The other columns
-- exist to find it. Times are milliseconds since 1970.

-- The sequence of the latest change. Every write transaction updates this row first, so
-- transactions commit in the order of their sequences.
CREATE TABLE head (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    sequence INTEGER NOT NULL
) STRICT;

-- The recent history, without gaps. The nonce tells it from any other history of the same length.
CREATE TABLE changes (
    sequence INTEGER PRIMARY KEY,
    nonce    INTEGER NOT NULL,
    name     TEXT    NOT NULL, -- of the object that changed
    event    BLOB    NOT NULL  -- readyline.v1.Event
) STRICT;

CREATE TABLE revisions (
    name              TEXT    NOT NULL PRIMARY KEY,
    workload          TEXT    NOT NULL, -- NAMESPACE/WORKLOAD
    origin            INTEGER NOT NULL, -- readyline.v1.RevisionOrigin
    planner_version   TEXT    NOT NULL,
    sequence          INTEGER NOT NULL, -- of its latest change
    register_sequence INTEGER NOT NULL, -- of the change that made it its workload's latest
    expire_time       INTEGER,          -- set for a Pod's revision
    body              BLOB    NOT NULL  -- readyline.v1.Revision
) STRICT;

CREATE INDEX revisions_by_workload ON revisions (workload, origin, register_sequence);
CREATE INDEX revisions_by_planner_version ON revisions (planner_version);
CREATE INDEX revisions_by_expire_time ON revisions (expire_time) WHERE expire_time IS NOT NULL;

CREATE TABLE backends (
    name        TEXT    NOT NULL PRIMARY KEY,
    revision    TEXT    NOT NULL REFERENCES revisions (name),
    sequence    INTEGER NOT NULL, -- of its latest change
    expire_time INTEGER,
    body        BLOB    NOT NULL  -- readyline.v1.DeclaredBackend
) STRICT;

CREATE INDEX backends_by_revision ON backends (revision, name);
CREATE INDEX backends_by_expire_time ON backends (expire_time) WHERE expire_time IS NOT NULL;

-- Change 0 has no event. It gives an empty store a resume token of its own.
INSERT INTO head (id, sequence) VALUES (1, 0);
INSERT INTO changes (sequence, nonce, name, event) VALUES (0, random(), '', x'');
