-- ANALYZE also samples what an index computes, and erasing could not reach those copies.
ALTER INDEX run_tags_folded ALTER 2 SET STATISTICS 0;
ALTER INDEX external_ids_folded ALTER 2 SET STATISTICS 0;
ALTER INDEX case_keys_folded ALTER 2 SET STATISTICS 0;
ALTER INDEX journal_effect_keys ALTER 1 SET STATISTICS 0;
ALTER TABLE run_tags ALTER name SET STATISTICS 0, ALTER value SET STATISTICS 0;
ALTER TABLE runs ALTER tags SET STATISTICS 0;
ALTER TABLE locks ALTER label SET STATISTICS 0;
ALTER TABLE cancellations ALTER reason SET STATISTICS 0;
ALTER TABLE deadlines ALTER later_accounts SET STATISTICS 0;
