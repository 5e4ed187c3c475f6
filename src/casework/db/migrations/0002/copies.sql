-- Where the store was last known to be the original. At most one row.
CREATE TABLE casework_home (
    place TEXT NOT NULL
);
