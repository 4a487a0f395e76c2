//! Small invented sources, and the line of the table that each must give.

use super::*;

fn table(files: &[(&str, &str)]) -> Vec<String> {
    let mut facts = Facts::default();
    for (path, text) in files {
        assert!(facts.add(path, text), "{path} was not understood");
    }
    facts.lines()
}

fn prototype(name: &str, parameters: &str) -> String {
    format!("aclnnStatus {name}GetWorkspaceSize({parameters}, uint64_t* s, aclOpExecutor** e)")
}

#[test]
fn a_header_alone_confirms_no_write() {
    let header = prototype("aclnnA", "const aclTensor* x, /* int, */ int n, aclTensor *out") + ";";
    assert_eq!(table(&[("a.h", &header)]), ["aclnnA = x out:x"]);
}

#[test]
fn an_output_list_confirms_a_write_and_is_followed_through_a_forward() {
    let source = format!(
        "{} {{ L2_DFX_PHASE_1(aclnnA, DFX_IN(output, n, y), DFX_OUT(z)); }}
         {} {{ auto out = const_cast<aclTensor*>(x);
               return aclnnAGetWorkspaceSize(x, 1, nullptr, out, s, e); }}",
        prototype("aclnnA", "aclTensor* output, int n, const aclTensor* y, const aclTensor* z"),
        prototype("aclnnB", "const aclTensor* x"),
    );
    let expected = ["aclnnA = output y z:w | output y > z", "aclnnB = x:w | x _ > x"];
    assert_eq!(table(&[("a.cpp", &source)]), expected);
}

#[test]
fn a_definition_confirms_a_write() {
    let manual = prototype("aclnnAV2", "aclTensorList* varRef, const aclTensor* biasOptional");
    let definition = r#"class A : public OpDef { A() {
        this->Input("var").ParamType(DYNAMIC); this->Output("var").ParamType(DYNAMIC); } };"#;
    let files = [("aclnnAV2.md", manual.as_str()), ("a_def.cpp", definition)];
    assert_eq!(table(&files), ["aclnnAV2 = varRef[]:w biasOptional?"]);
}

#[test]
fn a_call_site_gives_types_and_results() {
    let caller = "at::Tensor f(const at::Tensor& x, const c10::optional<at::Tensor>& bias,
                               const c10::optional<at::Tensor>& mask, at::Tensor& state) {
        const at::Tensor& real = mask.value_or(at::Tensor());
        auto flat = x.view({x.size(0), -1});
        auto rows = x.view({1}).size(0);
        char layout[8];
        at::Tensor y, unused;
        if (rows > 1) { y = at::empty({rows}); } else { return x; }
        EXEC_NPU_CMD(aclnnA, flat, bias, real, rows, layout, state, y);
        return y;
    }";
    assert_eq!(table(&[("f.cpp", caller)]), ["aclnnA = flat bias? real state:x y:w"]);
}

#[test]
fn a_namesake_with_other_parameters_is_passed_over() {
    let other = prototype("aclnnA", "aclTensor* a, int n") + ";";
    let own = prototype("aclnnA", "const aclTensor* x, const aclTensor* out") + ";";
    let caller = "void f(const Tensor& x, Tensor& y) { EXEC_NPU_CMD(aclnnA, x, y); }";
    assert_eq!(table(&[("a.h", &other), ("b.h", &own), ("f.cpp", caller)]), ["aclnnA = x out:w"]);
}

#[test]
fn generated_call_sites_are_read_from_their_schemas() {
    let yaml = "
  - func: a(Tensor self, Tensor? bias=None, int[2] size=[1,1]) -> Tensor
    gen_opapi:
      y:
        size: self
      exec: aclnnA
    exposed: all_version

  - func: b_(Tensor(a!) self, Tensor[] parts, int? n=None) -> Tensor(a!)
    gen_opapi:
      new_params:
        count: 'n.value_or(0)'
      exec: aclnnB, self, count, parts, self
";
    let expected = ["aclnnA = self bias? y:w", "aclnnB = self parts[]? self3:w"];
    assert_eq!(table(&[("op_plugin_functions.yaml", yaml)]), expected);
}

#[test]
fn coverage_fails_below_the_required_share() {
    let strings: String = (0..20).map(|n| format!("aclnnA{n}GetWorkspaceSize\0aclnnB\0")).collect();
    let called = coverage::names(strings.as_bytes()).collect();
    let table: String = (0..18).map(|n| format!("aclnnA{n} = x\n")).collect();
    assert!(coverage::judge(&called, &table, "aclnnA18 = x").is_ok());
    assert!(coverage::judge(&called, &table, "# aclnnA18 = x\naclnnA19 ~ x").is_err());
    assert!(coverage::judge(&BTreeSet::new(), &table, "").is_err());
}
