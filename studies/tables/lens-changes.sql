PIVOT (
    SELECT
        $change AS Changed, if(lens_kl = 0, 'Output', 'Depth ' || read_depth) AS place,
        format('{:.2f} ({:.2f} to {:.2f})', median_ratio, median_low, median_high) AS cell
    FROM lens_summary
) ON place IN ('Depth 2', 'Depth 3', 'Depth 4', 'Output') USING any_value(cell)
