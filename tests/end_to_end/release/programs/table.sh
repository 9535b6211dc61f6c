# Synthetic: writes fixed rows.
printf 'Backend,Mean,Std Dev\none,1.5,0.1\ntwo,3,0.2\n' >"$1"
