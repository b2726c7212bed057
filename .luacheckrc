std = "lua54"
max_line_length = 100
files["**/*_spec.lua"] = { std = "+busted" }
files["spec/support"] = { std = "+busted" }
-- Stubs declare their parameters and have no bodies.
files["lua/cumr/types"] = { unused = false, max_line_length = false }
