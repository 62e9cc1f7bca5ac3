name: monthly-balances
version: 1
title: Monthly balances
createdBy: both
separateDuties: true
due: {every: month, afterDays: 10}

sources:
  - role: balances
    match: "*"
    totals: {label: Total, sums: [closing]}
    schema:
      fields:
        - {name: account, type: string, constraints: {required: true}}
        - {name: opening, type: number, "etl:scale": 2, constraints: {required: true}}
        - {name: closing, type: number, "etl:scale": 2, constraints: {required: true}}
      primaryKey: [account]

layouts:
  - name: german
    title: German export, with S and H
    sources:
      balances:
        encoding: cp1252
        totals: {label: Summe, sums: [closing]}
        types: {number: {decimalChar: ",", groupChar: ".", "etl:signs": {positive: S, negative: H}}}
        fields: {account: Konto, opening: Eröffnung, closing: Saldo}
  - name: british
    title: British trial balance, with DR and CR
    sources:
      balances:
        types: {number: {groupChar: ",", "etl:signs": {positive: DR, negative: CR}}}
        fields: {account: Nominal, opening: Brought forward, closing: Carried forward}
  - name: trailer
    title: No header, and a trailer
    sources:
      balances:
        dialect: {header: false, delimiter: "|"}
        totals: {label: TRL, count: 2, sums: {closing: 3}}

catalogues:
  - {name: prior, approved: {entity: balances, period: previous}}

rules:
  - id: opening-balance
    waivable: true
    violations: |
      SELECT account, coalesce(balances.opening, 0) AS opening, coalesce(prior.closing, 0) AS closed, _source, _line
      FROM balances FULL JOIN prior USING (account)
      WHERE coalesce(balances.opening, 0) <> coalesce(prior.closing, 0)
    column: opening
    message: "Account {account} opens at {opening:,.2f}, but closed the month before at {closed:,.2f}"
