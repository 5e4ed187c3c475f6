-- While a table is nearly empty, all its indexes that hold a key's columns cost the same, and the
-- planner takes the newest. `append_to_runs` keeps that plan, so the primary key is made last.
ALTER TABLE runs DROP CONSTRAINT runs_pkey, ADD PRIMARY KEY (tenant, id);
