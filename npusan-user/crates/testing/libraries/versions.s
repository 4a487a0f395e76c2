.include "macros.s"

function old_copy
    ret
end old_copy

function new_copy
    ret
end new_copy

.symver old_copy, copy@OLD
.symver new_copy, copy@@NEW
.symver old_copy, retired@OLD
