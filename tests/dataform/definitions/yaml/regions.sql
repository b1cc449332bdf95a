SELECT 'north' AS region, '${not templated}' AS note
