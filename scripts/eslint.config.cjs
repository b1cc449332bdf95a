const { configs } = require("@eslint/js");

// The runtime's files are joined into one script. `tsc` checks the names that they share.
module.exports = [
  configs.recommended,
  {
    files: ["src/**/*.js"],
    languageOptions: { sourceType: "script" },
    rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] },
  },
];
