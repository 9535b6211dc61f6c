# Synthetic: prints a fixed time for each variant.
case $1 in
declined) exit 77 ;;
broken) exit 1 ;;
wrong) echo FAIL >"$3/verdict" ;;
*) echo PASS >"$3/verdict" ;;
esac
[ "$1" = slow ] && echo "TIME $(($2 * 4))" || echo "TIME $2"
echo '{"check": {"error": 1e-9}}'
