-- Of a Trust Task's run that failed having changed nothing: the run that its sender's repeat started.
ALTER TABLE runs ADD COLUMN superseded_by TEXT;

-- The zone's offset from UTC at done_until, in seconds, by the zone data of the machine that wrote it.
ALTER TABLE schedules ADD COLUMN utc_offset BIGINT;
